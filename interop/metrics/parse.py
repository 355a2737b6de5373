"""Usage: parse.py < PAGE

Prints as JSON the families that Prometheus's own parser finds in a page of metrics.
"""

import json
import sys

from prometheus_client.parser import text_fd_to_metric_families

families = [
    {
        "name": family.name,
        "type": family.type,
        "help": family.documentation,
        "samples": [sample._asdict() for sample in family.samples],
    }
    for family in text_fd_to_metric_families(sys.stdin)
]
json.dump(families, sys.stdout)

"""Usage: pyjwt.py encode|decode

Reads a JSON list of keyword arguments for that function of PyJWT, and prints a list of its results.
"""

import json
import sys

import jwt

function = {"encode": jwt.encode, "decode": jwt.decode}[sys.argv[1]]
json.dump([function(**arguments) for arguments in json.load(sys.stdin)], sys.stdout)

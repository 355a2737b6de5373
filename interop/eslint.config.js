// For all the JavaScript in the repository: `make lint` runs ESLint from its root.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["**/*.page.js"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["**/*.page.js"], languageOptions: { globals: globals.browser } },
];

import js from "@eslint/js";
import globals from "globals";

// Names and metadata from files must stay text.
const parsesMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...parsesMarkup],
    },
  },
];

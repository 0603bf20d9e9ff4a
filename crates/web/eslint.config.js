import js from "@eslint/js";
import globals from "globals";

const htmlProperties = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["assets/vendor"] },
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "max-lines-per-function": ["error", 60],
      "no-restricted-properties": [
        "error",
        ...htmlProperties.map((property) => ({
          property,
          message: "Use h(), which never parses strings as HTML.",
        })),
      ],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];

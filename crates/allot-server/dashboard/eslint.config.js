import js from "@eslint/js";
import globals from "globals";

const parsesHtml = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Names come from strangers. Build nodes with h(), which keeps text as text.",
}));

export default [
  { ignores: ["assets/vendor"] },
  js.configs.recommended,
  {
    files: ["assets/**"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: { eqeqeq: "error", "no-restricted-properties": ["error", ...parsesHtml] },
  },
  { files: ["tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];

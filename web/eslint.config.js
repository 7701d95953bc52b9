import js from "@eslint/js";
import typescript from "typescript-eslint";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default typescript.config(
  js.configs.recommended,
  {
    files: ["src/**/*.ts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Names stay text." }))],
      "@typescript-eslint/no-confusing-void-expression": "off",
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
  {
    // These are used in the functions that the tests run inside the page.
    files: ["test/*.js"],
    languageOptions: {
      globals: Object.fromEntries(
        ["document", "window", "performance", "requestAnimationFrame", "setTimeout", "MutationObserver"].map((name) => [
          name,
          "readonly",
        ]),
      ),
    },
  },
);

const { recommended } = require("@eslint/js").configs;

// The type checker knows the browser's names, and finds those that are not defined.
module.exports = [recommended, { languageOptions: { sourceType: "script" }, rules: { "no-undef": "off" } }];

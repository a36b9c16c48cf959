// Has the TypeScript compiler turn a part of its own source into older JavaScript.
const typescript = require("/data/typescript.js");
const source = require("fs").readFileSync("/data/typescript.js", "utf8").slice(0, 600000);
const options = { compilerOptions: { target: "es5" } };
console.log(typescript.transpileModule(source, options).outputText.length);

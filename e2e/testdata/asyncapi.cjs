// Reads an object of AsyncAPI documents by name, and prints what the parser makes of each.
const { readFileSync } = require("node:fs");
const { Parser, DiagnosticSeverity } = require("@asyncapi/parser");

async function main() {
  const verdicts = {};
  for (const [name, text] of Object.entries(JSON.parse(readFileSync(0, "utf8")))) {
    const { document, diagnostics } = await new Parser().parse(text);
    verdicts[name] = {
      operations: document?.operations().all().map((o) => o.id()),
      problems: diagnostics
        .filter((d) => d.severity <= DiagnosticSeverity.Warning)
        .map((d) => `${d.code} at ${d.path.join("/")}: ${d.message}`),
    };
  }
  console.log(JSON.stringify(verdicts));
}

main();

// Runs inside the sandbox, twice over: as the test runner's reporter, and ahead of each test file.
import { relative, resolve } from "node:path";

// The runner takes a file that exits with 0 for a pass, however few of its tests ran.
if (process.env.NODE_TEST_CONTEXT && !process.env.MACHINE_TEST_FILE) {
  process.env.MACHINE_TEST_FILE = "1"; // a process that a test starts may exit as it likes
  let ranToItsEnd = false;
  process.on("beforeExit", () => (ranToItsEnd = true));
  const exit = process.reallyExit;
  process.reallyExit = (code) => {
    if (!ranToItsEnd) process._rawDebug("The process exited before its tests had ended.");
    exit.call(process, code || (ranToItsEnd ? 0 : 1));
  };
}

export default async function* report(events) {
  const tests = [];
  const started = []; // the names of the suites above a test, and its own
  for await (const { type, data } of events) {
    if (type === "test:start") started.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const name = [relative(".", data.file ?? "."), ...started.slice(0, data.nesting), data.name].join(" > ");
    const isWholeFile = data.nesting === 0 && resolve(data.name) === data.file;
    if (data.skip || data.todo) tests.push([name, "skipped"]);
    else if (type === "test:fail") tests.push([name, "failed"]);
    else if (data.details?.type !== "suite" && !isWholeFile) tests.push([name, "passed"]);
  }
  yield JSON.stringify({ tests });
}

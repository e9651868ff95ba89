// node node.mjs OPTIONS: runs the scenarios and prints their failures, as JSON.
import { setLogLevel } from "firebase/firestore";
import { run } from "./helpers.mjs";
import * as scenarios from "./scenarios.mjs";

setLogLevel("silent");
console.log(JSON.stringify(await run(scenarios, JSON.parse(process.argv[2]))));
process.exit(0);

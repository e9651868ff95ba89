// Seeds the database at FIRESTORE_EMULATOR_HOST if it is empty, then bundles and serves the app.
import { context } from "esbuild";
import { seed } from "./seed.js";

const address = process.env.FIRESTORE_EMULATOR_HOST;
if (!address) {
  console.error("Set FIRESTORE_EMULATOR_HOST to the address of `firebrick dev`, or run `npm start`.");
  process.exit(1);
}
const { hostname, port } = new URL(`http://${address}`);
const backend = { projectId: "demo-blog", host: hostname, port: Number(port) };

await seed(backend);

const bundler = await context({
  absWorkingDir: import.meta.dirname,
  entryPoints: ["src/main.js"],
  bundle: true,
  format: "esm",
  outdir: "public",
  write: false,
  define: { BACKEND: JSON.stringify(backend) },
});
const site = await bundler.serve({
  servedir: `${import.meta.dirname}/public`,
  host: "127.0.0.1",
  port: process.env.PORT ? Number(process.env.PORT) : undefined,
});
console.log(`The blog is at http://127.0.0.1:${site.port}/ (open it twice, and pick two accounts)`);
console.log(`Its data is at http://${address}/console`);

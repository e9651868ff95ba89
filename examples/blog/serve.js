// Bundles and serves the app, for the `serve` at BLOG_SERVER or the `dev` at FIRESTORE_EMULATOR_HOST, which it seeds.
import { context } from "esbuild";
import { SAMPLES, seed } from "./seed.js";

const { BLOG_SERVER: production, FIRESTORE_EMULATOR_HOST: address } = process.env;
if (!production && !address) {
  console.error("Set FIRESTORE_EMULATOR_HOST to the address of `firebrick dev`, or run `npm start`.");
  process.exit(1);
}
const url = new URL(production || `http://${address}`).origin;
const backend = { projectId: "demo-blog", url, samples: production ? [] : SAMPLES };

if (!production) {
  await seed(backend).catch((error) => {
    console.error(`Cannot seed ${url}: ${(error.cause ?? error).message}\nIs \`firebrick dev\` running in this folder?`);
    process.exit(1);
  });
}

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
console.log(`The blog is at http://127.0.0.1:${site.port}/ (open it in a private window too, as someone else)`);
console.log(`Its data is at ${url}/console`);

// node esbuild.mjs ENTRY FORMAT OUTFILE
// Nest and others import packages that may be missing, which an app must mark as external. This does
// so for them, and never for an import of ours.
import { build } from 'esbuild';

const [entry, format, outfile] = process.argv.slice(2);

const othersMissingImports = {
  name: 'missing imports of other packages',
  setup({ onResolve, resolve }) {
    onResolve({ filter: /^[@\w]/ }, async ({ path, importer, kind, resolveDir, pluginData }) => {
      if (pluginData || !/node_modules\/(?!nestjs-breakwater\/)/.test(importer)) return undefined;
      const { errors } = await resolve(path, { kind, resolveDir, pluginData: true });
      return errors.length > 0 ? { path, external: true } : undefined;
    });
  },
};

/** Each format lacks something that packages written in the other use. */
const SHIMS = {
  esm: {
    banner: {
      js: "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);",
    },
  },
  cjs: { define: { 'import.meta.url': '__filename' } },
};

await build({
  entryPoints: [entry],
  outfile,
  format,
  bundle: true,
  platform: 'node',
  keepNames: true,
  logLevel: 'error',
  ...SHIMS[format],
  plugins: [othersMissingImports],
});

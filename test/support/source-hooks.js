import { hash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const SOURCE = new URL('../../libs/resilience/src/', import.meta.url);
// Loading the compiler takes longer than booting a fixture, so its output is kept.
const CACHE = new URL('../../node_modules/.cache/fixtures/', import.meta.url);

export function resolve(specifier, context, nextResolve) {
  const entry = /^nestjs-breakwater(?:\/(\w+))?$/.exec(specifier);
  if (entry) return nextResolve(new URL(`${entry[1] ?? '.'}/index.ts`, SOURCE).href, context);
  if (specifier.startsWith('.') && context.parentURL?.endsWith('.ts')) {
    const typescript = new URL(specifier.replace(/\.js$/, '.ts'), context.parentURL);
    if (existsSync(typescript)) return nextResolve(typescript.href, context);
  }
  return nextResolve(specifier, context);
}

export function load(url, context, nextLoad) {
  if (!url.endsWith('.ts')) return nextLoad(url, context);
  return {
    format: 'module',
    source: compile(readFileSync(new URL(url), 'utf8')),
    shortCircuit: true,
  };
}

function compile(text) {
  const cached = new URL(hash('sha1', text), CACHE);
  if (existsSync(cached)) return readFileSync(cached, 'utf8');
  const { outputText } = createRequire(import.meta.url)('typescript').transpileModule(text, {
    compilerOptions: {
      target: 'ES2023',
      module: 'esnext',
      useDefineForClassFields: false,
      experimentalDecorators: true,
      emitDecoratorMetadata: true,
    },
  });
  const draft = new URL(`draft-${process.pid}`, CACHE);
  mkdirSync(CACHE, { recursive: true });
  writeFileSync(draft, outputText);
  renameSync(draft, cached);
  return outputText;
}

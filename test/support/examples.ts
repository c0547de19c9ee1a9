import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const PAGES = [
  'README.md',
  'CHANGELOG.md',
  'CONTRIBUTING.md',
  ...readdirSync('docs').map((page) => join('docs', page)),
].filter((page) => page.endsWith('.md'));

export function blocksOf(page: string, language: string): string[] {
  const fenced = new RegExp(`^ *\`\`\`${language}\n([^]*?)^ *\`\`\``, 'gm');
  return Array.from(readFileSync(page, 'utf8').matchAll(fenced), ([, code]) => code);
}

/** Makes each example a file. One that starts with `// name.ts` can be imported by the others. */
export function writeExamples(page: string, folder: string): string[] {
  mkdirSync(folder, { recursive: true });
  return blocksOf(page, '(?:ts|typescript)').map((code, index) => {
    const file = join(folder, /^\/\/ (\S+\.ts)\n/.exec(code)?.[1] ?? `example-${index + 1}.ts`);
    writeFileSync(file, code);
    return file;
  });
}

import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

export const TUTORIAL = join('docs', 'tutorial.md');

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
  if (page === TUTORIAL) {
    return tutorialSteps()
      .flatMap(({ files }, step) => writeFiles(files, join(folder, `${step}`)))
      .filter((file) => file.endsWith('.ts'));
  }
  mkdirSync(folder, { recursive: true });
  return blocksOf(page, '(?:ts|typescript)').map((code, index) => {
    const file = join(folder, /^\/\/ (\S+\.ts)\n/.exec(code)?.[1] ?? `example-${index + 1}.ts`);
    writeFileSync(file, code);
    return file;
  });
}

/** Each part of the tutorial, with the project's files as they stand at its end. */
export function tutorialSteps(page = readFileSync(TUTORIAL, 'utf8')) {
  const files = new Map<string, string>();
  return page.split(/^## /m).map((text) => {
    const blocks = Array.from(text.matchAll(/^```(\w+)\n([^]*?)^```/gm), ([, language, code]) => ({
      language,
      code,
    }));
    for (const { language, code } of blocks) {
      if (language === 'ts' || language === 'js') files.set(/^\/\/ (\S+)\n/.exec(code)[1], code);
    }
    return { title: text.split('\n')[0], blocks, files: new Map(files) };
  });
}

export function writeFiles(files: Map<string, string>, folder: string): string[] {
  return Array.from(files, ([name, code]) => {
    const file = join(folder, name);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, code);
    return file;
  });
}

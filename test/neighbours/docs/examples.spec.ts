import { rmSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import ts from 'typescript';
import { PAGES, writeExamples } from '../../support/examples.js';

// Here the examples find the neighbours' packages as well as the root's.
const EXAMPLES = resolve('test/neighbours/.examples/compiled');

let filesOf: Map<string, string[]>;
let program: ts.Program;

beforeAll(() => {
  filesOf = new Map(
    PAGES.map((page) => [page, writeExamples(page, join(EXAMPLES, basename(page)))]),
  );
  const { config } = ts.readConfigFile('tsconfig.json', ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, resolve('.'));
  program = ts.createProgram([...filesOf.values()].flat(), options);
}, 300_000);

afterAll(() => rmSync(EXAMPLES, { recursive: true }));

it('finds the examples', () => {
  expect(filesOf.get('README.md').map((file) => basename(file))).toContain('main.ts');
});

it.each(PAGES)(
  'every example in %s compiles under strict types',
  (page) => {
    const faults = filesOf.get(page).flatMap((file) => {
      const source = program.getSourceFile(file);
      return [
        ...program.getSyntacticDiagnostics(source),
        ...program.getSemanticDiagnostics(source),
      ].map(
        ({ messageText }) =>
          `${basename(file)}: ${ts.flattenDiagnosticMessageText(messageText, ' ')}`,
      );
    });
    expect(faults).toEqual([]);
  },
  300_000,
);

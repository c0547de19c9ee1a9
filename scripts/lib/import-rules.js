// Lint rules that keep imports pointing one way. Unlike the usual plugins, they count types too.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

const importsByFile = new Map();

function targetOf(file, specifier) {
  if (!specifier.startsWith('.')) return undefined;
  const target = resolve(dirname(file), specifier.replace(/\.js$/, '.ts'));
  return existsSync(target) ? target : undefined;
}

function importsOf(file) {
  if (!importsByFile.has(file)) {
    const { importedFiles } = ts.preProcessFile(readFileSync(file, 'utf8'));
    importsByFile.set(
      file,
      importedFiles.flatMap(({ fileName }) => targetOf(file, fileName) ?? []),
    );
  }
  return importsByFile.get(file);
}

/** The shortest chain of imports from one file to another. */
function pathBetween(from, to) {
  const paths = new Map([[from, [from]]]);
  for (const [file, path] of paths) {
    if (file === to) return path;
    for (const next of importsOf(file)) if (!paths.has(next)) paths.set(next, [...path, next]);
  }
  return undefined;
}

function ruleOn(faultOf) {
  return {
    meta: { schema: false },
    create: (context) => ({
      'ImportDeclaration, ExportNamedDeclaration[source], ExportAllDeclaration'(node) {
        const target = targetOf(context.filename, node.source.value);
        const message = target && faultOf(target, context);
        if (message) context.report({ node, message });
      },
    }),
  };
}

export const imports = {
  rules: {
    inwards: ruleOn((target, { cwd, options: [barred] }) => {
      const path = relative(cwd, target).replaceAll('\\', '/');
      return barred.some((folder) => path.startsWith(folder)) && 'Imports point inwards only.';
    }),
    'no-circle': ruleOn((target, { filename }) => {
      const names = pathBetween(target, filename)?.map((file) => relative(dirname(filename), file));
      return names && `This import closes a circle: ${names.join(' → ')}`;
    }),
  },
};

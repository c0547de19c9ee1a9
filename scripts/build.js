// Builds the package twice, as ES modules and as CommonJS.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';

for (const project of ['tsconfig.lib.json', 'tsconfig.cjs.json']) {
  const args = ['node_modules/typescript/bin/tsc', '-p', `libs/resilience/${project}`];
  execFileSync(process.execPath, args, { stdio: 'inherit' });
}
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');

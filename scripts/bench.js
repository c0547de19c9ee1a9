// Builds the package and the benchmark, then runs it. Set-up output goes to stderr.
import { execSync, execFileSync } from 'node:child_process';

execSync('npm run build && npx tsc -p bench', { stdio: ['ignore', 2, 2] });
execFileSync(process.execPath, ['bench/dist/bench/src/main.js', ...process.argv.slice(2)], {
  stdio: 'inherit',
});

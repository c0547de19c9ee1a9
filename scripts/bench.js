// Builds the package and the benchmark, then runs it.
import { buildPackageIfStale, compile } from './lib/compile.js';
import { installPackages } from './lib/install.js';
import { provideRedisServer } from './lib/redis-server.js';
import { node } from './lib/run.js';

installPackages();
installPackages('bench');
provideRedisServer();
buildPackageIfStale();
compile('bench', 'bench/dist');

// npm keeps a `--json` that comes before `--` for itself.
const format = process.env.npm_config_json === 'true' ? ['--json'] : [];
node(['bench/dist/bench/src/main.js', ...format, ...process.argv.slice(2)], { stdio: 'inherit' });

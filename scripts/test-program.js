// Gets what the tests need, then runs a TypeScript program from test/ with its arguments.
import { installPackages } from './lib/install.js';
import { provideRedisServer } from './lib/redis-server.js';
import { node } from './lib/run.js';

installPackages();
provideRedisServer();
node(['--import', './test/support/source-loader.js', ...process.argv.slice(2)], {
  stdio: 'inherit',
});

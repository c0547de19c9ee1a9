// Gets what the tests need, then hands its arguments to Jest.
import { installPackages } from './lib/install.js';
import { provideRedisServer } from './lib/redis-server.js';
import { node } from './lib/run.js';

const JEST = [
  '--experimental-vm-modules',
  '--disable-warning=ExperimentalWarning',
  'node_modules/jest/bin/jest.js',
];

installPackages();
provideRedisServer();
node([...JEST, ...process.argv.slice(2)], { stdio: 'inherit' });

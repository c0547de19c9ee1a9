import { buildPackageIfStale } from './lib/compile.js';
import { installPackages } from './lib/install.js';
import { tsc } from './lib/run.js';

installPackages();
tsc('-p', 'tsconfig.json');
tsc('-p', 'test/package/tsconfig.json');

// The benchmark imports the built package and its peers.
installPackages('bench');
buildPackageIfStale();
tsc('-p', 'bench', '--noEmit');

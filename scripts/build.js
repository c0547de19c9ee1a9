import { buildPackage } from './lib/compile.js';

buildPackage();

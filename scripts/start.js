// Serves the sample in this process, so that a signal reaches it.
import { pathToFileURL } from 'node:url';
import { buildSample } from './lib/compile.js';
import { installPackages } from './lib/install.js';

installPackages();
await import(pathToFileURL(buildSample()));

// Serves the sample in this process, so that npm's SIGTERM reaches it. For the same reason the
// script line uses `exec`; its second half is for Windows, which has no such command.
import { pathToFileURL } from 'node:url';
import { buildSample } from './lib/compile.js';
import { installPackages } from './lib/install.js';

installPackages();
await import(pathToFileURL(buildSample()));

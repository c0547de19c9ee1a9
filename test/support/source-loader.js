// With `node --import`, runs TypeScript files and maps the package's name to its source.
import { register } from 'node:module';
import 'reflect-metadata';

register('./source-hooks.js', import.meta.url);

// Nest is published as ES modules, which CommonJS packages such as nestjs-cls `require`. Node allows
// that, but Jest does not before Node 24, so `require` is handed the real modules, loaded here.
import { jest } from '@jest/globals';

for (const name of [
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
  '@nestjs/core/injector/injector',
]) {
  const exports = await import(name);
  jest.doMock(name, () => exports);
}

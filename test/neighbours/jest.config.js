import root from '../../jest.config.js';

export default {
  ...root,
  rootDir: '../..',
  roots: ['<rootDir>/test/neighbours'],
  testPathIgnorePatterns: ['/node_modules/'],
  modulePathIgnorePatterns: [],
  moduleNameMapper: {
    // An app has one copy of these, so the neighbours use the same one as the library.
    '^reflect-metadata$': '<rootDir>/node_modules/reflect-metadata',
    '^@opentelemetry/api$': '<rootDir>/node_modules/@opentelemetry/api',
    ...root.moduleNameMapper,
  },
  setupFilesAfterEnv: ['<rootDir>/test/neighbours/require-nest.ts'],
};

import { readdirSync } from 'node:fs';
import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';
import { imports } from './scripts/lib/import-rules.js';

const SOURCE = 'libs/resilience/src';
const ENTRY_POINTS = [
  'health',
  'prometheus',
  'opentelemetry',
  'dashboard',
  'swagger',
  'testing',
  'bullmq',
];
const POLICIES = readdirSync(new URL(`${SOURCE}/policies`, import.meta.url));

/** From the inside out. A folder may import only from the layers before its own. */
const LAYERS = [
  ['core'],
  ['redis'],
  POLICIES.map((name) => `policies/${name}`),
  ['jobs'],
  ['upstreams'],
  ['control'],
  ['telemetry'],
  ['nest'],
  ENTRY_POINTS,
];
const NEST_DEPTH = LAYERS.findIndex(([folder]) => folder === 'nest');

const importRules = LAYERS.flatMap((layer, depth) =>
  layer.map((folder) => ({
    files: [`${SOURCE}/${folder}/**/*.ts`],
    ignores: ['**/*.spec.ts'],
    rules: {
      'imports/inwards': [
        'error',
        LAYERS.slice(depth)
          .flat()
          .filter((other) => other !== folder)
          .map((other) => `${SOURCE}/${other}/`),
      ],
      'imports/no-circle': 'error',
    },
  })),
);

const freeOfNest = {
  files: LAYERS.slice(0, NEST_DEPTH - 1)
    .flat()
    .map((folder) => `${SOURCE}/${folder}/**/*.ts`),
  // Errors stay `HttpException`s.
  ignores: ['**/*.spec.ts', '**/errors.ts', '**/*error.ts'],
  rules: {
    'no-restricted-imports': [
      'error',
      {
        patterns: [
          {
            regex: '^(@nestjs/|express$|fastify$|node:http)',
            message: 'Policies know nothing of Nest or HTTP.',
          },
        ],
      },
    ],
  },
};

export default defineConfig(
  { ignores: ['**/dist/', 'coverage/', 'docs/api/', '**/.examples/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ['**/*.ts'], extends: [typescript.configs.recommended] },
  {
    files: ['libs/**/*.ts', 'apps/**/*.ts'],
    ignores: ['**/*.spec.ts'],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { project: './tsconfig.json' } },
    rules: {
      '@typescript-eslint/no-extraneous-class': ['error', { allowWithDecorator: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      // Policies pass on whatever the app's own code threw or gave as an abort reason.
      '@typescript-eslint/prefer-promise-reject-errors': [
        'error',
        { allowThrowingUnknown: true, allowThrowingAny: true },
      ],
    },
  },
  {
    files: ['test/**/*.ts', '**/*.spec.ts'],
    rules: {
      '@typescript-eslint/no-explicit-any': 'off',
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
    },
  },
  { plugins: { imports } },
  importRules,
  freeOfNest,
);

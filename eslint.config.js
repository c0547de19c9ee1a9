import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

const SOURCE = 'libs/resilience/src';
const FEATURES = ['rate-limit', 'circuit-breaker', 'retry', 'backpressure'];
const ENTRY_POINTS = ['health', 'prometheus', 'opentelemetry', 'dashboard', 'swagger', 'testing'];

/** From the inside out. A folder may import only from the layers before its own. */
const LAYERS = [
  ['common'],
  ['redis'],
  FEATURES,
  ['http'],
  ['binding'],
  ['observability'],
  ENTRY_POINTS,
];

const importRules = LAYERS.flatMap((layer, depth) =>
  layer.map((folder) => {
    const barred = LAYERS.slice(depth)
      .flat()
      .filter((other) => other !== folder);
    const patterns = [
      { regex: `^(\\.\\./)+(${barred.join('|')})/`, message: 'Imports point inwards only.' },
    ];
    if (folder === 'redis' || FEATURES.includes(folder)) {
      patterns.push({
        regex: '^(@nestjs/|express$|fastify$|node:http)',
        message: 'Policies know nothing of Nest or HTTP.',
      });
    }
    return {
      files: [`${SOURCE}/${folder}/**/*.ts`],
      ignores: ['**/*.spec.ts'],
      rules: { 'no-restricted-imports': ['error', { patterns }] },
    };
  }),
);

export default defineConfig(
  { ignores: ['**/dist/', 'coverage/'] },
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
      '@typescript-eslint/prefer-promise-reject-errors': ['error', { allowThrowingUnknown: true }],
    },
  },
  {
    files: ['test/**/*.ts', '**/*.spec.ts'],
    rules: {
      '@typescript-eslint/no-explicit-any': 'off',
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
    },
  },
  importRules,
);

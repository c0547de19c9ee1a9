import { createHash } from 'node:crypto';
import type { Content } from '../nest/operations/route-controller.js';
import { readAsset } from './assets/read-asset.cjs';

const SCRIPTS = ['uplot/dist/uPlot.iife.min.js', 'htm/preact/standalone', './page.js'];
const STYLES = ['uplot/dist/uPlot.min.css', './page.css'];

/** One document that needs nothing else, and may run nothing else. */
export function renderPage(): Content {
  const script = inline(SCRIPTS);
  const style = inline(STYLES);
  const policy = [
    "default-src 'none'",
    `script-src ${script.hash}`,
    `style-src ${style.hash}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'self'",
  ];
  return {
    headers: {
      'content-type': 'text/html; charset=utf-8',
      'content-security-policy': policy.join('; '),
    },
    body: readAsset('./page.html')
      .replace('<!-- style -->', () => `<style>${style.text}</style>`)
      .replace('<!-- script -->', () => `<script>${script.text}</script>`),
  };
}

function inline(assets: readonly string[]): { text: string; hash: string } {
  // A browser hashes the text after it has turned CRLF into LF.
  const text = assets.map(readAsset).join('\n').replaceAll('\r\n', '\n');
  return { text, hash: `'sha256-${createHash('sha256').update(text).digest('base64')}'` };
}

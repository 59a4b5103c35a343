// Builds the console page as one response, with its script and styles inlined.
import { hash } from 'node:crypto';
import script from './app/main.ts?script';
import pageTemplate from './page.html';
import approvalStyles from './styles/approvals.css';
import baseStyles from './styles/base.css';
import layoutStyles from './styles/layout.css';
import runStyles from './styles/run.css';

function createCspHashSource(text: string): string {
  return `'sha256-${hash('sha256', text, 'base64')}'`;
}

/** The page compares `userId` with each run's user, to decide which controls it offers. */
export function createConsoleResponse(userId = ''): Response {
  const styles = [baseStyles, layoutStyles, approvalStyles, runStyles].join('');
  const cspDirectives = [
    "default-src 'none'",
    `script-src ${createCspHashSource(script)}`,
    `style-src ${createCspHashSource(styles)}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    // With no Trusted Types policy allowed, the browser rejects every attempt to parse a string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ];
  // The replacements are functions, since `$` is special in a replacement string.
  const html = pageTemplate
    .replace('<!-- user -->', () => `<meta id="user-id" content="${encodeURIComponent(userId.toWellFormed())}" />`)
    .replace('<!-- style -->', () => `<style>${styles}</style>`)
    .replace('<!-- script -->', () => `<script type="module">${script}</script>`);
  return new Response(html, {
    headers: {
      'content-type': 'text/html; charset=utf-8',
      'content-security-policy': cspDirectives.join('; '),
      'cross-origin-opener-policy': 'same-origin',
      'referrer-policy': 'same-origin',
      'x-content-type-options': 'nosniff',
      'cache-control': 'no-store',
    },
  });
}

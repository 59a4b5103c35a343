// A registry on loopback, so that no installer queries a public registry for this package's names.
import { execFileSync } from 'node:child_process';
import { createReadStream, readFileSync } from 'node:fs';
import { createHash } from 'node:crypto';
import { basename, dirname } from 'node:path';
import { startLoopbackServer } from '../../__test__/support/http.mjs';

function createPackument(tarball, origin) {
  // GNU tar would parse a drive letter as a host name.
  const text = execFileSync('tar', ['-xzOf', basename(tarball), 'package/package.json'], { cwd: dirname(tarball) });
  const manifest = JSON.parse(text);
  const integrity = `sha512-${createHash('sha512').update(readFileSync(tarball)).digest('base64')}`;
  const dist = { tarball: `${origin}/${manifest.name}/-/${basename(tarball)}`, integrity };
  const { name, version } = manifest;
  return { name, 'dist-tags': { latest: version }, versions: { [version]: { ...manifest, dist } } };
}

/** Serves the packages in `tarballs` until test `t` ends. Returns the origin. */
export async function startRegistry(t, tarballs) {
  const { server, origin } = await startLoopbackServer(t);
  const packages = tarballs.map((tarball) => createPackument(tarball, origin));
  server.on('request', ({ url }, response) => {
    const tarball = tarballs.find((path) => url.endsWith(`/-/${basename(path)}`));
    if (tarball) return createReadStream(tarball).pipe(response);
    const packument = packages.find(({ name }) => url === `/${name}`);
    response
      .writeHead(packument ? 200 : 404, { 'content-type': 'application/json' })
      .end(JSON.stringify(packument ?? {}));
  });
  return origin;
}

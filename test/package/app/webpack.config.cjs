// Nest's configuration leaves node_modules out. This one puts them in, as for a Lambda, and leaves
// out only what other packages import and the app does not have.
function isInstalled(request, context) {
  try {
    return !!require.resolve(request, { paths: [context] });
  } catch {
    return false;
  }
}

function othersMissingImports({ request, context }, done) {
  const isOthers = /node_modules\/(?!nestjs-breakwater\/)/.test(context) && /^[@\w]/.test(request);
  done(null, isOthers && !isInstalled(request, context) ? `commonjs ${request}` : undefined);
}

module.exports = (options, { DefinePlugin }) => ({
  ...options,
  externals: [othersMissingImports],
  // Terminus 12 uses this, and Node takes a bundle that has it for an ES module.
  plugins: [...options.plugins, new DefinePlugin({ 'import.meta.dirname': '__dirname' })],
});

// Loaded into the sample's process, where it answers each message with that process's figures.
process.report.excludeNetwork = true;

process.on('message', () => {
  const handles = process.report.getReport().libuv;
  const sockets = handles.filter(({ type }) => type === 'tcp').length;
  // The second pass frees what the first one's finalizers let go.
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  const [heapKb, externalKb] = [heapUsed, external].map((bytes) => Math.round(bytes / 1024));
  process.send({ heapKb, externalKb, handles: handles.length, sockets });
});
process.once('disconnect', () => process.exit(1));

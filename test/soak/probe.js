// Loaded into the sample's process, where it answers each message with that process's figures.
import { getHeapCodeStatistics, writeHeapSnapshot } from 'node:v8';

process.report.excludeNetwork = true;

process.on('message', ({ snapshotFile }) => {
  if (snapshotFile) {
    process.send({ file: writeHeapSnapshot(snapshotFile) });
    return;
  }
  const handles = process.report.getReport().libuv;
  const sockets = handles.filter(({ type }) => type === 'tcp').length;
  // The second pass frees what the first one's finalizers let go.
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  // V8 goes on optimizing seldom-run functions long after the start, which would hide a small leak.
  const { code_and_metadata_size, bytecode_and_metadata_size } = getHeapCodeStatistics();
  const code = code_and_metadata_size + bytecode_and_metadata_size;
  const [dataKb, codeKb, externalKb] = [heapUsed - code, code, external].map((bytes) =>
    Math.round(bytes / 1024),
  );
  process.send({ dataKb, codeKb, externalKb, handles: handles.length, sockets });
});
process.once('disconnect', () => process.exit(1));

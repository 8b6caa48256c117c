// Compiles hot code in a worker, overflows the stack, traps in WebAssembly and starts a child.
const { Worker, isMainThread, parentPort } = require('worker_threads');
const fib = n => (n < 2 ? n : fib(n - 1) + fib(n - 2));
const failure = f => { try { f(); } catch (e) { return e.message; } };

if (isMainThread) {
  // It exports f, which loads from beyond its memory.
  const bytes = Buffer.from('0061736d010000000105016000017f030201000503010001070501016600000a09010700417f2802000b', 'hex');
  console.log(failure(new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.f));
  console.log(failure(function again() { again(); }));
  new Worker(__filename).on('message', result => {
    const packed = require('zlib').gzipSync(JSON.stringify(Array.from({ length: 50000 }, (_, i) => ({ i }))));
    console.log(result, require('crypto').createHash('sha256').update(packed).digest('hex'));
    console.log(require('child_process').execSync('echo child').toString());
  });
} else {
  parentPort.postMessage(fib(30));
}

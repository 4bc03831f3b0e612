// node tint.mjs FILE.wgsl...: compiles each with Tint, Chromium's compiler. Unlike naga, it refuses a barrier that
// only some threads may reach. It needs npm's `webgpu` in the working folder, and no GPU.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { create } = await import(pathToFileURL(createRequire(`${process.cwd()}/`).resolve("webgpu")));
const gpu = create(["backend=null", "enable-dawn-features=allow_unsafe_apis"]);
const device = await (await gpu.requestAdapter()).requestDevice();

async function errorsOf(code) {
    device.pushErrorScope("validation");
    device.createShaderModule({ code });
    return (await device.popErrorScope())?.message;
}

const divergent = `@compute @workgroup_size(2)
    fn main(@builtin(local_invocation_index) thread: u32) { if thread == 0u { workgroupBarrier(); } }`;
if (!(await errorsOf(divergent))?.includes("uniform control flow")) {
    throw new Error("Tint took a barrier in divergent control flow, so this check would prove nothing");
}

const paths = process.argv.slice(2);
let passed = 0;
for (const path of paths) {
    const errors = await errorsOf(readFileSync(path, "utf8"));
    if (errors) console.log(`${path}: ${errors}`);
    else passed += 1;
}
console.log(`Tint: ${passed} of ${paths.length} pass`);
// The process would otherwise live as long as `gpu` does.
process.exit(gpu && passed > 0 && passed === paths.length ? 0 : 1);

// Opens .armnn files with Netron's own reader, and prints what it would draw.
// Usage: node netron_reader.mjs NETRON_FOLDER FILE...
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

const [folder, ...files] = process.argv.slice(2);
const read = (name) => readFileSync(join(folder, name));
// The Python package has no package.json to tell node that its .js files are modules.
const load = (name) => import(`data:text/javascript;base64,${read(`${name}.js`).toString('base64')}`);
const { BinaryReader } = await load('flatbuffers');
const { ModelFactory } = await load('armnn');
const types = new Map(JSON.parse(read('armnn-metadata.json')).map((type) => [type.name, type]));

const open = async (file) => {
    const reader = async () => BinaryReader.open(new Uint8Array(readFileSync(file)));
    const context = {
        identifier: file,
        peek: reader,
        read: reader,
        require: load,
        set(type) { this.type = type; return true; },
        metadata: async () => ({ type: (name) => types.get(name), attribute: () => null }),
    };
    const factory = new ModelFactory();
    if (!await factory.match(context)) {
        throw new Error(`Netron does not recognize ${file}`);
    }
    const [graph] = (await factory.open(context)).modules;
    const bindings = (side) => side.map(({ name, value }) => [name, value[0].type.toString()]);
    const weights = (node) => node.inputs.flatMap(({ value }) => value).filter((value) => value.initializer);
    const nodes = graph.nodes.map((node) => [node.type.name, node.name, weights(node).map((value) => value.type.toString())]);
    return { inputs: bindings(graph.inputs), outputs: bindings(graph.outputs), nodes };
};

console.log(JSON.stringify(await Promise.all(files.map(open))));

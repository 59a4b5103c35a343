// Each step writes its marker or output only on completion, so an interrupted step runs again.
import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isOnPath, runProcess } from './processes.mjs';

const CHECKPOINT = 'HuggingFaceTB/SmolLM2-1.7B-Instruct';
const CHECKPOINT_FILES = [
  'config.json',
  'model.safetensors',
  'special_tokens_map.json',
  'tokenizer.json',
  'tokenizer_config.json',
];

export const cacheDirectory = resolve(
  process.env.CODERUN_LIVE_DIR || join(homedir(), '.cache', 'coderun-agent', 'live'),
);

export const getAssetPath = (name) => fileURLToPath(new URL(name, import.meta.url));

const removeRecursively = (path) => rmSync(path, { recursive: true, force: true });

/** Resolves to the command that runs `program`: the one on PATH, or else conda-forge's CPU build. */
export async function ensureProgram(program, condaPackage) {
  if (isOnPath(program)) return program;
  const prefix = join(cacheDirectory, condaPackage);
  const marker = join(prefix, '.installed');
  if (!existsSync(marker)) {
    if (!isOnPath('micromamba')) {
      throw new Error(
        `The live tests need ${program}. Put it on PATH, or install micromamba so that they can install it.`,
      );
    }
    console.log(`Installing ${condaPackage} in ${prefix}`);
    mkdirSync(cacheDirectory, { recursive: true });
    removeRecursively(prefix);
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    await runProcess('micromamba', [
      'create',
      '--yes',
      '--quiet',
      '--prefix',
      prefix,
      ...channel,
      `${condaPackage}=*=cpu*`,
    ]);
    writeFileSync(marker, '');
  }
  return join(prefix, 'bin', program);
}

/** Resolves to the path of the model as a GGUF. The smaller SmolLM2 models make no tool calls. */
export async function ensureModel() {
  const gguf = join(cacheDirectory, 'smollm2.gguf');
  if (existsSync(gguf)) return gguf;
  if (!isOnPath('python3')) {
    throw new Error('The live tests need python3, with its venv module, to download and convert the model.');
  }
  console.log(`Downloading ${CHECKPOINT} (3.6 GB) and converting it to ${gguf} (1.8 GB)`);
  const tempDirectory = join(cacheDirectory, 'conversion');
  const venv = join(tempDirectory, 'venv');
  const checkpoint = join(tempDirectory, 'smollm2');
  const converted = join(tempDirectory, 'smollm2.gguf');
  await runProcess('python3', ['-m', 'venv', '--clear', venv]);
  await runProcess(join(venv, 'bin', 'pip'), ['install', '--quiet', 'huggingface_hub', 'gguf']);
  await runProcess(join(venv, 'bin', 'hf'), ['download', CHECKPOINT, ...CHECKPOINT_FILES, '--local-dir', checkpoint], {
    env: { ...process.env, HF_HUB_DISABLE_TELEMETRY: '1', HF_HUB_DISABLE_IMPLICIT_TOKEN: '1' },
  });
  await runProcess(join(venv, 'bin', 'python'), [getAssetPath('smollm2_to_gguf.py'), checkpoint, converted]);
  renameSync(converted, gguf);
  removeRecursively(tempDirectory);
  return gguf;
}

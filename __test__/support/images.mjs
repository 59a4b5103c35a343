// Image data for prompts and tool results.

/** Creates bytes with a PNG signature. Images with different values of `label` have different bytes. */
export const createPng = (label) => Buffer.from(`\x89PNG\r\n\x1a\n${label}`, 'latin1');

export const containsImage = (request, image) => request.text.includes(image.toString('base64'));

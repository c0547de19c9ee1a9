export const html: string;
export const script: string;
export const style: string;

// What the pages use of static/vendor/idiomorph.min.js, which is idiomorph 0.8.0.

interface MorphCallbacks {
  beforeNodeMorphed(old: Node, fresh: Node): boolean;
  beforeAttributeUpdated(name: string): boolean;
}

declare const Idiomorph: {
  morph(old: Element, content: Element, options: { callbacks: MorphCallbacks }): void;
};

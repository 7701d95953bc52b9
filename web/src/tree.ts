// The call tree of a selection. A node finds its children only when they are first needed, so the
// cost follows what is drawn and not the size of the profile.

import type { Model } from "./model";
import type { Pair, Selection } from "./selection";

export interface Node extends Pair {
  /** It is -1 for the root. */
  func: number;
  parent: Node | null;
  depth: number;
  /** The node's stacks are this part of the tree's `order`. */
  first: number;
  end: number;
  children: Node[] | null;
}

export class Tree {
  readonly root: Node;
  private readonly order: Int32Array;
  private readonly scratch: Int32Array;

  constructor(
    private readonly model: Model,
    readonly selection: Selection,
    readonly inverted: boolean,
  ) {
    this.order = selection.stacks.slice();
    this.scratch = new Int32Array(this.order.length);
    const end = this.order.length;
    this.root = { func: -1, parent: null, depth: 0, first: 0, end, children: null, ...selection.total };
  }

  /** They are sorted by name, so that a frame keeps its place. An inverted tree has the largest first. */
  children(node: Node): Node[] {
    if (node.children) return node.children;
    const { model, order, scratch, selection } = this;
    const next = (stack: number) => (this.inverted ? model.fromLeaf(stack, node.depth) : model.at(stack, node.depth));
    const groups = new Map<number, Node>();
    let last: Node | undefined;
    for (let i = node.first; i < node.end; i++) {
      const func = next(order[i]);
      if (last?.func !== func) last = groups.get(func);
      if (!last) {
        last = { func, parent: node, depth: node.depth + 1, first: 0, end: 0, children: null, value: 0, base: 0 };
        groups.set(func, last);
      }
      last.end++;
      last.value += selection.value[order[i]];
      last.base += selection.base[order[i]];
    }
    // So far each `end` has counted stacks. Now it becomes the place for the group's next stack.
    let first = node.first;
    for (const group of groups.values()) {
      group.first = first;
      first += group.end;
      group.end = groups.size > 1 ? group.first : first;
    }
    if (groups.size > 1) {
      for (let i = node.first; i < node.end; i++) {
        const func = next(order[i]);
        if (last?.func !== func) last = groups.get(func);
        if (last) scratch[last.end++] = order[i];
      }
      order.set(scratch.subarray(node.first, node.end), node.first);
    }
    groups.delete(-1);
    const name = (node: Node) => model.functions[node.func].label;
    const bySize = (a: Node, b: Node) => (this.inverted ? b.value - a.value : 0);
    node.children = [...groups.values()].sort((a, b) => bySize(a, b) || (name(a) < name(b) ? -1 : 1));
    return node.children;
  }

  /** Follows `path` from the root for as long as the tree has it. */
  find(path: readonly number[]): Node {
    let node = this.root;
    for (const func of path) {
      const child = this.children(node).find((child) => child.func === func);
      if (!child) break;
      node = child;
    }
    return node;
  }
}

export function pathOf(node: Node): number[] {
  const path = [];
  for (let at = node; at.parent; at = at.parent) path.push(at.func);
  return path.reverse();
}

// The classic sharded counter, for an app that also runs on hosted Firestore, where one document takes about one
// sustained write a second. Each increment goes to one of ten documents, and reading the total costs ten reads.
// On Firebrick alone, a [[count]] or a [[sum]] does the same job for one read.
import { collection, doc, increment, setDoc } from "firebase/firestore";

const SHARDS = 10;

export const viewShards = (post) => collection(post, "viewShards");

export function countView(post) {
  const shard = doc(viewShards(post), String(Math.floor(Math.random() * SHARDS)));
  return setDoc(shard, { count: increment(1) }, { merge: true });
}

export const total = (shards) => shards.reduce((sum, shard) => sum + shard.count, 0);

// Sample data. It holds no names of authors, no counts and no id arrays: Firebrick derives those.
import { initializeApp } from "firebase/app";
import { connectFirestoreEmulator, doc, getDoc, getFirestore, writeBatch } from "firebase/firestore/lite";

const USERS = {
  author: { name: "Sample Author", avatar: "brick", bio: "A sample account that writes most of the posts." },
  editor: { name: "Sample Editor", avatar: "teal", bio: "A sample account that writes now and then." },
  reader: { name: "Sample Reader", avatar: "plum", bio: "A sample account that comments and likes." },
};

export const SAMPLES = Object.entries(USERS).map(([localId, { name }]) => ({
  localId,
  name,
  email: `${localId}@example.com`,
  password: "sample-password",
}));

const POSTS = {
  "model-for-the-screen": {
    authorId: "author",
    title: "Model for the screen, not for the diagram",
    tags: ["modelling", "reads"],
    hoursAgo: 2,
    body: `This card shows a title, an author, a few tags and two counts, and it cost one read. The author's name was copied into the post when the post was written, and the counts were already there.

A relational schema stores each fact once and joins when it reads. Firestore has it the other way round: you decide what a screen needs, and store it together.

The price is that copies must be kept right. Try it: rename your account, and watch every post and comment follow.`,
    likes: ["editor", "reader"],
    comments: [
      ["reader", "So the feed never reads the users collection at all?"],
      ["author", "Not once. Each card is one read."],
      ["editor", "And the copy is filled in the same commit, so a new post never shows up without its author."],
    ],
  },
  "counting-likes": {
    authorId: "editor",
    title: "Counting likes without a hot document",
    tags: ["counters", "writes"],
    hoursAgo: 9,
    body: `If every like also increments the post, all of a popular post's readers queue for one document.

Here a like is a document of its own, and nothing else is written with it. A moment later the likes that arrived together are added to the post in one write.

The view count below this post is kept the classic way, in ten shards, which also works on hosted Firestore.`,
    likes: ["author", "reader", "editor"],
    comments: [["reader", "I pressed the heart in two windows and the count stayed right."]],
  },
  "private-half": {
    authorId: "author",
    title: "Give the private half its own document",
    tags: ["rules", "modelling"],
    hoursAgo: 30,
    body: `Rules grant whole documents, never single fields. If the world may read a user's name, it may read everything stored beside it.

So each account is two documents that share an id: users/{uid} for everyone, and profiles/{uid} for its owner. Open another account's page to see the refusal.`,
    likes: ["reader"],
    comments: [["editor", "The shared id means that neither needs a field to find the other."]],
  },
  "many-to-many": {
    authorId: "author",
    title: "Many-to-many, both ways at once",
    tags: ["modelling", "groups"],
    hoursAgo: 77,
    body: `A junction document can carry a role and a date, and has no upper limit. An array of ids is cheaper to read, and rules can test it with no look-up.

The groups on this site use both. Joining writes one membership, and the arrays on the user and on the group follow it.`,
    likes: ["editor"],
    comments: [],
  },
};

const GROUPS = {
  modelling: { name: "Data modelling", about: "Embedding, references and the copies between.", members: ["author", "editor"] },
  rules: { name: "Security rules", about: "Who may read what, and how to prove it.", members: ["editor", "reader"] },
  performance: { name: "Performance", about: "Hot spots, indexes and reads per screen.", members: ["author"] },
};

const hoursAgo = (hours) => new Date(Date.now() - hours * 3_600_000);

/** For `firebrick dev`, which takes the word "owner" for a key. */
export async function seed({ projectId, url }) {
  const users = SAMPLES.map(({ localId, email, password }) => ({ localId, email, rawPassword: password }));
  const made = await fetch(`${url}/identitytoolkit.googleapis.com/v1/projects/${projectId}/accounts:batchCreate`, {
    method: "POST",
    headers: { Authorization: "Bearer owner" },
    body: JSON.stringify({ users, allowOverwrite: false }),
  });
  if (!made.ok) throw new Error(await made.text());

  const { hostname, port } = new URL(url);
  const db = getFirestore(initializeApp({ projectId }));
  connectFirestoreEmulator(db, hostname, Number(port), { mockUserToken: "owner" });
  if ((await getDoc(doc(db, "users/author"))).exists()) return;

  const batch = writeBatch(db);
  const set = (path, data) => batch.set(doc(db, path), data);
  for (const [uid, user] of Object.entries(USERS)) {
    set(`users/${uid}`, user);
    set(`profiles/${uid}`, { email: `${uid}@example.com`, notes: "Only this account can read these notes." });
  }
  for (const [postId, { likes, comments, hoursAgo: age, ...post }] of Object.entries(POSTS)) {
    set(`posts/${postId}`, { ...post, createdAt: hoursAgo(age) });
    for (const userId of likes) set(`likes/${postId}_${userId}`, { postId, userId });
    comments.forEach(([authorId, text], i) =>
      set(`posts/${postId}/comments/sample-${i}`, { authorId, text, createdAt: hoursAgo(age / (i + 2)) }),
    );
  }
  for (const [groupId, { members, ...group }] of Object.entries(GROUPS)) {
    set(`groups/${groupId}`, group);
    members.forEach((userId, i) =>
      set(`memberships/${groupId}_${userId}`, {
        groupId,
        userId,
        role: i ? "member" : "founder",
        joinedAt: hoursAgo(200 / (i + 1)),
      }),
    );
  }
  await batch.commit();
}

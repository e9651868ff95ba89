// Every query and every write of the app. Each write touches one document: firebrick.toml does the rest.
import {
  addDoc, collection, deleteDoc, doc, documentId, limit, orderBy, query, runTransaction, serverTimestamp, setDoc,
  startAfter, updateDoc, where,
} from "firebase/firestore";
import { db, uid } from "./firebase.js";

export const PAGE = 20;

// Users and profiles: one-to-one, by shared id

export const user = (id) => doc(db, "users", id);
export const profile = (id) => doc(db, "profiles", id);
export const editUser = ({ name, avatar }) => updateDoc(user(uid), { name, avatar });
export const editProfile = ({ notes }) => updateDoc(profile(uid), { notes });

/** Give a new account its two documents. */
export const welcome = ({ displayName, email }) =>
  runTransaction(db, async (transaction) => {
    if ((await transaction.get(user(uid))).exists()) return;
    transaction.set(user(uid), { name: displayName || "New writer", avatar: "amber", bio: "" });
    transaction.set(profile(uid), { email, notes: "" });
  });

// Posts: the tags are embedded, and the author is referred to and copied

/** A page of posts, which starts `after` a [time, id] if that is given. One post more tells that there is a next page. */
function newestPosts(after, ...filters) {
  const all = query(collection(db, "posts"), ...filters, orderBy("createdAt", "desc"), orderBy(documentId(), "desc"));
  return query(after ? query(all, startAfter(...after)) : all, limit(PAGE + 1));
}

export const post = (id) => doc(db, "posts", id);
export const feed = (after) => newestPosts(after);
export const postsTagged = (tag, after) => newestPosts(after, where("tags", "array-contains", tag));
export const postsBy = (id, after) => newestPosts(after, where("authorId", "==", id));
export const deletePost = (id) => deleteDoc(post(id));
export const newPostId = () => doc(collection(db, "posts")).id;
export const publish = (id, { title, body, tags }) =>
  setDoc(post(id), { title, body, tags, authorId: uid, createdAt: serverTimestamp() });

// Comments: one-to-many in a subcollection, since they are only ever read under their post

export const comments = (postId) => query(collection(post(postId), "comments"), orderBy("createdAt"));
export const deleteComment = (postId, id) => deleteDoc(doc(post(postId), "comments", id));
export const addComment = (postId, text) =>
  addDoc(collection(post(postId), "comments"), { text, authorId: uid, createdAt: serverTimestamp() });

// Likes: a root collection, since they are read by post and by user

export const myLikes = () => query(collection(db, "likes"), where("userId", "==", uid));
export const myLike = (postId) => doc(db, "likes", `${postId}_${uid}`);
export const like = (postId) => setDoc(myLike(postId), { postId, userId: uid });
export const unlike = (postId) => deleteDoc(myLike(postId));

// Groups: many-to-many through memberships, which are mirrored into users.groupIds and groups.memberIds

const myMembership = (groupId) => doc(db, "memberships", `${groupId}_${uid}`);

export const groups = () => query(collection(db, "groups"), orderBy("name"));
export const group = (id) => doc(db, "groups", id);
export const groupsOf = (id) => query(collection(db, "groups"), where("memberIds", "array-contains", id));
export const members = (id) => query(collection(db, "memberships"), where("groupId", "==", id), orderBy("joinedAt"));
export const myMemberships = () => query(collection(db, "memberships"), where("userId", "==", uid));
export const leave = (groupId) => deleteDoc(myMembership(groupId));
export const join = (groupId) =>
  setDoc(myMembership(groupId), { groupId, userId: uid, role: "member", joinedAt: serverTimestamp() });

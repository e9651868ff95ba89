// The app as it was on Firebase. Only firebase.js, which the walk-through gives, knows where the server is.
import { getAuth, sendPasswordResetEmail, signInWithEmailAndPassword } from "firebase/auth";
import {
  addDoc, collection, doc, getDoc, getDocs, getFirestore, onSnapshot, orderBy, query, serverTimestamp, where,
} from "firebase/firestore";
import "./firebase.js";

const auth = getAuth();
const db = getFirestore();

const actions = {
  signIn: async (email, password) => (await signInWithEmailAndPassword(auth, email, password)).user.uid,
  forgot: (email) => sendPasswordResetEmail(auth, email, { url: location.origin }),

  /** Each order's product and total, and how many of that product are left. */
  async orders(buyer) {
    const { docs } = await getDocs(query(collection(db, "orders"), where("buyer", "==", buyer), orderBy("placedAt", "desc")));
    const products = await Promise.all(docs.map((order) => getDoc(order.get("product"))));
    return docs.map((order, i) => [products[i].id, order.get("total"), products[i].get("stock")]);
  },

  /** Gives the total, once the function has worked it out. */
  async buy(product) {
    const fields = { buyer: auth.currentUser.uid, product: doc(db, "products", product), placedAt: serverTimestamp() };
    const order = await addDoc(collection(db, "orders"), fields);
    return new Promise((resolve, reject) => {
      setTimeout(reject, 120_000, { code: "no function fired" });
      onSnapshot(order, (now) => now.get("total") && resolve(now.get("total")), reject);
    });
  },
};

window.shop = (action, ...values) => actions[action](...values).catch((error) => error.code);

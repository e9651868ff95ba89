// The function that the `functions` workload times. As most do, it answers a write with another.
const { initializeApp } = require("firebase-admin/app");
const { getFirestore } = require("firebase-admin/firestore");
const { onDocumentCreated } = require("firebase-functions/v2/firestore");

initializeApp();

exports.answer = onDocumentCreated("questions/{id}", ({ data, params }) =>
  getFirestore().doc(`answers/${params.id}`).set({ number: data.get("number") }),
);

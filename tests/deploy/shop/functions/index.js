const { initializeApp } = require("firebase-admin/app");
const { FieldValue, getFirestore } = require("firebase-admin/firestore");
const { onDocumentCreated } = require("firebase-functions/v2/firestore");
const { onCall } = require("firebase-functions/v2/https");

initializeApp();

exports.priceOrder = onDocumentCreated("orders/{order}", ({ data: order }) =>
  getFirestore().runTransaction(async (transaction) => {
    const product = await transaction.get(order.get("product"));
    transaction.update(product.ref, { stock: FieldValue.increment(-1) });
    transaction.update(order.ref, { total: product.get("price") });
  }),
);

exports.checkout = onCall(() => "not run by Firebrick");

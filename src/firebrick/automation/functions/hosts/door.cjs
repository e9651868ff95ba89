// The Node SDK takes only HOST:PORT for an emulator, but a port would be open to every user of the machine. So that
// address is one at which nothing listens, and this turns connections to it into connections to a private socket.
// NODE_OPTIONS loads it, so it reaches the workers and child processes of a function too.
"use strict";

const net = require("node:net");

const { FIRESTORE_EMULATOR_HOST: address, _FIREBRICK_DOOR: path } = process.env;
const connect = net.Socket.prototype.connect;

net.Socket.prototype.connect = function (...given) {
  const [options, listener] = Array.isArray(given[0]) ? given[0] : given; // `net.connect` passes them in an array
  const isOurs = path && `${options?.host}:${options?.port}` === address;
  return isOurs ? connect.call(this, { path }, listener) : connect.apply(this, given);
};

// All are loaded at the start, so that no outage or upgrade of the server finds the page half loaded.

import admin from "./admin.js";
import agent from "./agent.js";
import agents from "./agents.js";
import approvals from "./approvals.js";
import chat from "./chat.js";
import cost from "./cost.js";
import mcp from "./mcp.js";
import memories from "./memories.js";
import messages from "./messages.js";
import newAgent from "./new-agent.js";
import overview from "./overview.js";
import packages from "./packages.js";
import review from "./review.js";
import run from "./run.js";
import runs from "./runs.js";
import schedule from "./schedule.js";
import schedules from "./schedules.js";
import session from "./session.js";
import sessions from "./sessions.js";
import setup from "./setup.js";

export const ROUTES = {
  "/": overview,
  "/chat": chat,
  "/chat/:id": chat,
  "/approvals": approvals,
  "/runs": runs,
  "/runs/:id": run,
  "/sessions": sessions,
  "/sessions/:id": session,
  "/sessions/:id/review": review,
  "/memories": memories,
  "/messages": messages,
  "/cost": cost,
  "/agents": agents,
  "/agents/:id": agent,
  "/new-agent": newAgent,
  "/schedules": schedules,
  "/schedules/:id": schedule,
  "/packages": packages,
  "/packages/:name": packages,
  "/mcp": mcp,
  "/admin": admin,
  "/admin/:tab": admin,
  "/setup": setup,
};
